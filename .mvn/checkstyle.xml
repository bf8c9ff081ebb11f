<?xml version="1.0"?>
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN"
	"https://checkstyle.org/dtds/configuration_1_3.dtd">
<!-- Layout belongs to the formatter. These rules cover what it cannot see. -->
<module name="Checker">
	<module name="NewlineAtEndOfFile"/>
	<module name="TreeWalker">
		<module name="AvoidStarImport"/>
		<module name="UnusedImports"/>
		<module name="RedundantImport"/>
		<module name="NeedBraces"/>
		<module name="EmptyStatement"/>
		<module name="EmptyCatchBlock"/>
		<module name="EqualsHashCode"/>
		<module name="FallThrough"/>
		<module name="ModifierOrder"/>
		<module name="MultipleVariableDeclarations"/>
		<module name="OneStatementPerLine"/>
		<module name="OneTopLevelClass"/>
		<module name="SimplifyBooleanExpression"/>
		<module name="SimplifyBooleanReturn"/>
		<module name="StringLiteralEquality"/>
		<module name="UnusedLocalVariable"/>
		<module name="UpperEll"/>
		<module name="PackageName"/>
		<module name="TypeName"/>
		<module name="LocalVariableName"/>
		<module name="ParameterName"/>
		<module name="TodoComment">
			<property name="format" value="TODO|FIXME"/>
		</module>
	</module>
</module>
